"""launcher -> arguments -> composed config -> Job."""
