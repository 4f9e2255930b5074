"""What moorage is measured against."""
