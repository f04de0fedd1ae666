"""What travels between the services: images, frames and rollouts."""
