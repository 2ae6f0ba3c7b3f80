"""Running the app: the listening socket, uvicorn, workers, signals and logs."""
