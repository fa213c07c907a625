"""This package holds the widgets that the screens are made of."""
