"""The widget that compares several visits of one subject."""
