"""What any program needs: parallel maps, batches and progress."""
