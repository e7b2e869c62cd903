namespace auxreel {}
