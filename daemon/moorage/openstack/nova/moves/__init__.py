"""Has plans and evacuation move Nova's servers, through its API."""
