"""The default scorer, which learns in closed form and gives every text a leave-one-out score."""
