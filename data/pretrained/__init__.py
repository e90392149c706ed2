"""What a pretrained model asks of the data's side: its files in the bucket, and texts as its tokens."""
