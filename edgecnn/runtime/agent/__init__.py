"""The board's end of `bench`, `camera` and `deploy`: it runs jobs and reads the sensors."""
