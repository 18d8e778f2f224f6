"""Array layouts, regions, linear algebra, memory limits and validation: what every other package builds on."""
