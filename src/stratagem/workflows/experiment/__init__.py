"""An experiment's runner, with one module for each step."""
