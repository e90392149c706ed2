"""What can be rented: the types of TPU and of machine, with their zones and prices."""
