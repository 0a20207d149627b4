"""Arrays or operations in, frozen data out. Nothing here prints or draws."""
