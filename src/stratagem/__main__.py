from stratagem.cli import main

main()
