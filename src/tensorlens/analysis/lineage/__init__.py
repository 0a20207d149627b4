"""The dtypes and devices that values went through."""
