"""This package holds the rules that every engine shares, so that all of them present jobs alike."""
