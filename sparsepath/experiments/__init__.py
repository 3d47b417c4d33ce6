"""Work on many matrices, and on what a search leaves behind: batches, reports and exports."""
