"""The result tables. They only lay out what `inference` has computed."""
