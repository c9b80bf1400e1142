"""The widget for anatomical views."""
