"""What the runner needs of each framework. The same code serves a stub and the installed library."""
