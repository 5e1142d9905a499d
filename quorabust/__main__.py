from quorabust.cli.main import main

main()
