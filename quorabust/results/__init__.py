"""What `Model` returns. Each result's fields are those of its command's JSON."""
