"""One algorithm in each file. None knows its backend or its source."""
