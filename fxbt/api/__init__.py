"""The public functions, one module for each. `fxbt` exports them."""
