from provisioner.observer.main import main

main()
