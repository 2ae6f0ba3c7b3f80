"""Works out what a source takes: its inputs' types and ids, their padding, and the lengths that it runs at."""
