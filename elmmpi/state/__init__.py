"""What a run keeps on disk to be resumed, grown, merged and updated."""
