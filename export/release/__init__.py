"""What a verified graph needs to be released: a manifest, its accuracy and its usual rows."""
