"""Reading text, and turning it into word pieces."""
