from mars_ray.cli import main

main()
