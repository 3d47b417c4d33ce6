"""The machine and the process: devices, threads, memory, files and compiled loops."""
