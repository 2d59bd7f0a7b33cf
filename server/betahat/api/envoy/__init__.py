"""`--http-server envoy`: a serving process that runs inside Envoy, through pyvoy."""
