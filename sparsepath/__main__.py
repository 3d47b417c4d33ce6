from sparsepath.cli import main

main()
