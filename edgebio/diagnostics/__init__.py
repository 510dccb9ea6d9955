"""What a bundle holds, and what a machine lacks."""
