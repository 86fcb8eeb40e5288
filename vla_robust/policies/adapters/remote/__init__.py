"""A policy that runs in another process, behind openpi's or vla-eval's WebSocket protocol."""
