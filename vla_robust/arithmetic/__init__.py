"""Weight arithmetic, tensor by tensor."""
