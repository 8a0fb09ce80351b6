"""Results for people: a study's tables, and one detector's HTML page."""
