"""Running the app: the listening socket, uvicorn, workers, signals, logs and Ray Serve."""
