"""The FastAPI app: middleware, both protocols, monitoring and the explorer."""
