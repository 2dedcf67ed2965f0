"""What is asked, of which arms, at what prices; and the paper's formulas for one estimate."""
