"""What `moorage doctor` reports."""

# What was looked at; ok, note, or a word for what is wrong; and a sentence.
Finding = tuple[str, str, str]
