"""Pictures, videos, folders and cameras, as frames."""
