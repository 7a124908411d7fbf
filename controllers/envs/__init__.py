"""What the Gymnasium environments run on."""
