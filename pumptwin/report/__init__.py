"""Every page and table. `page` is the kit that they are made with."""
