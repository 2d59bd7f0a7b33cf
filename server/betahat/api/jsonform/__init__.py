"""The JSON form of the wire's messages. It is derived from their descriptors, so a new field needs no code here."""
