"""Time series and serial sections: the choice of a reference, and tracking from frame to frame."""
