"""Files and URLs, images, archives, tables and drawings."""
