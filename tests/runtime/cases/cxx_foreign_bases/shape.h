struct Shape {
  virtual void draw();
  virtual int scale(int n) { return n + 1; }
  virtual Shape *clone() { return this; }
  int area(int n) { return 3 * n; }
};
