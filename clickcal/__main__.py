from clickcal.cli import main

main()
