"""Charts, shared by the web page and the HTML reports."""
