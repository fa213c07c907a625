"""This package holds the main screen and the dialogs that open over it."""
