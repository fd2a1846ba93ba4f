"""The constructor schemas of each framework's layer classes, shared by specs, printed models and Keras configs."""
