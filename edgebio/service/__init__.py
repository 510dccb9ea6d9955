"""The door as a service: socket, camera and panel."""
