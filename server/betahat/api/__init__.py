"""The ports. They translate onto the service layer and decide nothing themselves."""
